"""A stand-in for `python` that starts in milliseconds, with the slow libraries already imported.

`start` returns the path of an executable. Each call of it hands its arguments, environment, folder
and open files to a server, which has imported the libraries once and forks a process for the call.
The stand-in passes on signals, and ends as that process does.

The process isn't the caller's child. So it doesn't share the stand-in's pid, process group,
namespaces, privileges or limits, and nothing on its path can shadow a library in `_LIBRARIES`.
Tests of those things, and of what gets imported, use `sys.executable`.
"""

import atexit
import contextlib
import marshal
import os
import signal
import socket
import sys

# Not pcbias, which a test may take from a wheel, nor Ray, which reads its environment on import.
_LIBRARIES = """
    boto3 llvmlite.binding matplotlib.pyplot mlflow.db mlflow.store.tracking.sqlalchemy_store
    pandas pyarrow.dataset pyarrow.parquet scipy.stats sklearn.datasets torch torch._dynamo
""".split()  # noqa: SIM905
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_FLAGS = {"-B": "PYTHONDONTWRITEBYTECODE", "-P": "PYTHONSAFEPATH", "-u": "PYTHONUNBUFFERED"}
_MOST_FILES = 253  # The most that one message can carry.


def start() -> str:
    """The server imports nothing until the first call, and ends with this process."""
    import shlex
    import shutil
    import subprocess
    import tempfile

    folder = tempfile.mkdtemp(prefix="python-", dir="/tmp")  # A socket's path must be short.
    atexit.register(shutil.rmtree, folder)
    address, executable = f"{folder}/socket", f"{folder}/python"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, __file__, "serve", str(listener.fileno())],
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,  # The system closes it when this process dies.
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    atexit.register(server.communicate)
    call = shlex.join([sys.executable, "-I", "-S", __file__, "call", address, executable])
    with open(executable, "w") as script:
        script.write(f'#!/bin/sh\nexec {call} "$@"\n')
    os.chmod(executable, 0o755)
    return executable


def _call(address: str, command: list[str]) -> None:
    """Be the stand-in. A flag that only a new interpreter can obey gets a new interpreter."""
    arguments, switches = command[1:], {}
    while arguments and arguments[0] in _FLAGS:
        switches[_FLAGS[arguments.pop(0)]] = "1"
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-c", "-m")):
        os.execv(sys.executable, [sys.executable, *command[1:]])
    files = list(filter(_is_inherited, map(int, os.listdir("/dev/fd"))))
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as replies:
        server.connect(address)
        socket.send_fds(server, [b"."], files)
        request = command, arguments, switches, dict(os.environ), os.getcwd(), files
        server.sendall(marshal.dumps(request))
        pid = int(replies.readline())
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: os.kill(pid, number))
        status = int(replies.readline())
    if status < 0:
        if -status in _SIGNALS:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _is_inherited(number: int) -> bool:
    with contextlib.suppress(OSError):
        return os.get_inheritable(number)
    return False


def _serve(listener: socket.socket) -> socket.socket:
    """Returns in a new process for each call, with the connection to its stand-in."""
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no zombies are left.

    def is_called() -> bool:
        return sys.stdin not in select.select([listener, sys.stdin], [], [])[0]

    if is_called():
        _import_libraries(os.path.dirname(listener.getsockname()))
    while is_called():
        caller = listener.accept()[0]
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return caller
        caller.close()
    os._exit(0)


def _import_libraries(folder: str) -> None:
    import gc
    import importlib
    from pathlib import Path

    gc.disable()
    for name in _LIBRARIES:
        importlib.import_module(name)
    importlib.import_module("mlflow_template").reuse_empty_database(Path(folder))
    del sys.path[0]  # This file's folder.
    gc.freeze()
    gc.enable()


def _supervise(pid: int, caller: socket.socket) -> None:
    """Tell the stand-in how the process ends. If the stand-in is killed, kill the process."""
    import threading

    def kill_when_alone() -> None:
        with contextlib.suppress(OSError):
            caller.recv(1)
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_when_alone).start()
    with contextlib.suppress(OSError):
        caller.sendall(b"%d\n" % pid)
        caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _answer(caller: socket.socket) -> None:
    """Fork the call's process, and make it what a new interpreter would be."""
    received = socket.recv_fds(caller, 1, _MOST_FILES)[1]
    with caller.makefile("rb") as request:
        command, arguments, switches, environment, folder, files = marshal.load(request)
    if pid := os.fork():
        for number in received:
            os.close(number)
        _supervise(pid, caller)
    caller.close()
    os.setsid()
    os.chdir(folder)
    old_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ.clear()
    os.environ.update(environment)
    options = environment | switches
    _take_files(received, files, buffered=not options.get("PYTHONUNBUFFERED"))
    _forget_the_server()
    sys.executable, sys.orig_argv = command[0], command  # So its own children start warm.
    sys.dont_write_bytecode = bool(options.get("PYTHONDONTWRITEBYTECODE"))
    path = [os.path.abspath(p) for p in options.get("PYTHONPATH", "").split(os.pathsep) if p]
    sys.path[:] = path + [each for each in sys.path if each not in old_path]
    if any(os.path.exists(f"{each}/sitecustomize.py") for each in path):
        sys.modules.pop("sitecustomize", None)
        __import__("sitecustomize")
    try:
        _run(arguments, safe_path=bool(options.get("PYTHONSAFEPATH")))
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            _exit_quickly(stop.code or 0)
        raise
    _exit_quickly(0)


def _take_files(received: list[int], numbers: list[int], buffered: bool) -> None:
    import fcntl
    import io

    spares = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in received]
    for each in received:
        os.close(each)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)

    def writer(number: int, by_line: bool, errors: str) -> io.TextIOWrapper:
        file = open(number, "wb", -1 if buffered else 0, closefd=False)  # noqa: SIM115
        return io.TextIOWrapper(file, None, errors, None, by_line, write_through=not buffered)

    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = writer(1, os.isatty(1), "strict")
    sys.stderr = sys.__stderr__ = writer(2, True, "backslashreplace")


def _forget_the_server() -> None:
    import tempfile

    import numpy
    import torch

    tempfile.tempdir = None
    numpy.random.seed()
    torch.default_generator.seed()


def _run(arguments: list[str], safe_path: bool) -> None:
    import runpy
    import types

    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if arguments[0] == "-m":
        sys.argv, first = ["-m", *arguments[2:]], os.getcwd()
    elif arguments[0] == "-c":
        sys.argv, first = ["-c", *arguments[2:]], ""
        code = compile(arguments[1], "<string>", "exec")
    else:
        main.__file__ = os.path.abspath(arguments[0])
        sys.argv, first = arguments, os.path.dirname(os.path.realpath(main.__file__))
        with open(main.__file__, "rb") as script:
            code = compile(script.read(), main.__file__, "exec")
    if not safe_path:
        sys.path.insert(0, first)
    if arguments[0] == "-m":
        runpy._run_module_as_main(arguments[1])  # What the interpreter itself calls.
    else:
        exec(code, vars(main))


def _exit_quickly(status: int) -> None:
    """As the interpreter does, but for the half second that it takes to unload the libraries."""
    import threading

    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "call":
        _call(sys.argv[2], sys.argv[3:])
    else:
        _answer(_serve(socket.socket(fileno=int(sys.argv[2]))))
