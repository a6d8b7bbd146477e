"""The `command` rule: a program that prints a number."""

from pathlib import Path

from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Command
from ebbtide.model.signal import PolledRule, Signal, SignalContext
from ebbtide.model.text import quoted
from ebbtide.model.units import parse_decimal
from ebbtide.probes.command import failure, inherited_environment, run_command
from ebbtide.signals import _pipelines


class CommandRule(PolledRule):
    """Reads the number that a program prints."""

    run: Command
    """A shell line or a list. It runs in the file's directory, and must exit with 0."""

    def open(self, context: SignalContext) -> Signal:
        return _CommandSignal(self.run, context.directory)


class _CommandSignal:
    def __init__(self, command: Command, directory: Path) -> None:
        self._command = command
        self._directory = directory

    async def read(self) -> Reading:
        command = _pipelines.reporting(self._command)
        result = await run_command(command, self._directory, inherited_environment(), None)
        result = _pipelines.checked(self._command, result)
        if result.code != 0:
            return Unavailable(f"the command {failure(result)}")
        text = result.stdout.strip()
        try:
            return Value(float(parse_decimal(text)))
        except ValueError:
            return Unavailable(
                f"the command printed {quoted(text) if text else 'nothing'}, not a number"
            )

    async def close(self) -> None:
        """Nothing stays open between reads."""
