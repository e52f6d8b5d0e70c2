"""A child process with a log, which can be killed, frozen and started again."""

import re
import signal
import subprocess
from pathlib import Path

from .environment import BINARY, child_environment
from .waiting import PATIENCE_S

SANITIZER_REPORT = re.compile(r"^.*(?:(?:ERROR|WARNING): \w+Sanitizer|: runtime error: )", re.MULTILINE)
REPORT_CHARACTERS_MAX = 8000


def sanitizer_report(text):
    match = SANITIZER_REPORT.search(text)
    return text[match.start() :][:REPORT_CHARACTERS_MAX] if match else None


def run_tarn(*arguments, env=None, check=True, **options):
    """Runs the binary to its end. A crash or a sanitizer report always fails; with `check`, any error."""
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        env=child_environment(env),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE_S,
        **options,
    )
    outcome = f"tarn {arguments} exited with {result.returncode}:\n{result.stderr}"
    assert result.returncode >= 0 and not sanitizer_report(result.stderr), outcome
    assert result.returncode == 0 or not check, outcome
    return result


class Process:
    clean_exits = (0,)

    def __init__(self, name, log_path):
        self.name = name
        self.log_path = log_path
        self.child = None  # None while it is down on purpose.
        self._checked = 0
        self._shown = 0
        log_path.touch()

    def launch(self, command, env=None):
        """Call from the main thread: the child dies with the thread that started it."""
        assert self.child is None, f"{self.name} is running already"
        with self.log_path.open("ab") as log:
            self.child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
                env=child_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def running(self):
        return self.child is not None and self.child.poll() is None

    def log(self, start=0):
        return self.log_path.read_bytes()[start:].decode(errors="replace")

    def mark_log(self):
        self._shown = self.log_path.stat().st_size

    def recent_log(self):
        """The end of what was logged since mark_log()."""
        return self.log(self._shown)[-REPORT_CHARACTERS_MAX:]

    def check(self):
        """Fails, once, if the process died by itself or a sanitizer spoke."""
        status = self.child.poll() if self.child else None
        start, self._checked = self._checked, self.log_path.stat().st_size
        report = sanitizer_report(self.log(start))
        if status is not None:
            self.child = None
            raise AssertionError(f"{self.name} died with status {status}:\n{report or self.recent_log()}")
        assert not report, f"sanitizer report from {self.name}:\n{report}"

    def wait_exit(self):
        """Waits for an exit that the test expects, and returns the status."""
        child, self.child = self.child, None
        try:
            status = child.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
            raise AssertionError(f"{self.name} did not exit:\n{self.recent_log()}") from None
        self.check()
        return status

    def kill(self):
        self.check()
        self.child.kill()
        self.wait_exit()

    def freeze(self):
        self.child.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.child.send_signal(signal.SIGCONT)

    def ask_to_stop(self):
        self.thaw()
        self.child.terminate()

    def wait_stopped(self):
        status = self.wait_exit()
        assert status in self.clean_exits, f"{self.name} stopped with status {status}:\n{self.recent_log()}"

    def stop(self):
        """SIGTERM, which must end in a clean exit."""
        self.check()
        self.ask_to_stop()
        self.wait_stopped()

    def peak_memory_bytes(self):
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024
