"""Times the light entrances against a bare interpreter, and fails if they load anything heavy."""

import subprocess
import sys
import time

ENTRANCES = {
    "import ebbtide.worker": ("import ebbtide.worker", set()),
    "the evaluator": ("import ebbtide.evaluator.loop, http.client", set()),
    "ebbtide --help": (
        "from ebbtide.cli import main; main(['--help'], standalone_mode=False)",
        {"click"},
    ),
}
LIGHT = {"_holding", "cli", "client", "evaluator", "model", "support", "worker"}
REPORT = "import sys; old = {{*sys.modules}}; {}; print(*{{*sys.modules}} - old, file=sys.stderr)"


def fastest(code: str) -> float:
    times = []
    for _ in range(10):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return min(times)


def heavy_modules(code: str, allowed: set[str]) -> set[str]:
    run = subprocess.run(
        [sys.executable, "-c", REPORT.format(code)], check=True, capture_output=True, text=True
    )
    modules = [name.split(".") for name in run.stderr.split()]
    foreign = {parts[0] for parts in modules} - sys.stdlib_module_names - allowed - {"ebbtide"}
    ours = {parts[1] for parts in modules if parts[0] == "ebbtide" and len(parts) > 1}
    return foreign | {f"ebbtide.{name}" for name in ours - LIGHT}


def main() -> int:
    floor, failed = fastest("pass"), False
    print(f"bare interpreter: {floor * 1000:.0f} ms")
    for name, (code, allowed) in ENTRANCES.items():
        seconds, heavy = fastest(code), heavy_modules(code, allowed)
        failed |= bool(heavy)
        loads = ", ".join(sorted(heavy)) or "no server and no integration"
        print(f"{name}: {seconds * 1000:.0f} ms ({seconds / floor:.1f}x); loads {loads}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
