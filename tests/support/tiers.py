"""Sorts the tests into two tiers. `make quick` leaves out those that have the mark `slow`.

A test gets the mark if it, one of its fixtures, or any test helper that those name uses a process,
a socket or a wait on the real clock. In a quick run, a test fails if it starts a process.
"""

import functools
import inspect
import os
import subprocess
import types

import pytest

_SLOW_MODULES = (
    *("subprocess.", "multiprocessing.", "socket.", "grpc.", "aiohttp."),
    *("tests.support.waiting.", "ebbtide.dask."),
)
_SLOW_NAMES = {"start_server", "create_subprocess_exec", "executable", "SignalContext"}
"""`executable` is that of `sys`. A `SignalContext` opens a real source, which may be a command."""


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: is left out of `make quick`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        # Hypothesis hides a property test inside a function of its own.
        test = getattr(getattr(item.function, "hypothesis", None), "inner_test", item.function)
        if any(map(is_slow, [test, *(each[-1].func for each in fixtures)])):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Refuses to start a process in a quick run, and fails the test even if it catches that."""
    if item.config.option.markexpr != "not slow":
        return (yield)
    refusals = []

    def refuse(*_, **__):
        refusals.append("this quick test starts a process; mark it with @pytest.mark.slow")
        pytest.fail(refusals[0])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "_execute_child", refuse)
        patch.setattr(os, "fork", refuse)
        result = yield
    if refusals:
        pytest.fail(refusals[0])
    return result


pytest_runtest_setup = pytest_runtest_call


@functools.cache
def is_slow(function):
    """Follows the global names in the function's code through the tests' own helpers."""
    pending, seen = [inspect.unwrap(function)], set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        module = value.__name__ if inspect.ismodule(value) else value.__module__ or ""
        if f"{module}.".startswith(_SLOW_MODULES):
            return True
        if module.partition(".")[0] not in ("tests", "conftest"):
            continue
        if inspect.isclass(value):
            named = [*value.__bases__, *vars(value).values()]
        elif inspect.isfunction(value):
            if (names := _names(value.__code__)) & _SLOW_NAMES:
                return True
            named = [value.__globals__.get(name) for name in names]
            # A helper may be named through its module, as in `servers.Postgres`.
            named += [vars(m).get(name) for m in named if _is_test_module(m) for name in names]
        else:
            continue
        pending += filter(_is_code, map(inspect.unwrap, named))
    return False


def _is_test_module(value):
    return inspect.ismodule(value) and value.__name__.startswith("tests.")


def _is_code(value):
    return inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)


@functools.cache
def _names(code):
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*map(_names, inner))
