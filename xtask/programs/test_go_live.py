"""Runs the guide "Go live" as it is written, in an empty folder, with free ports and a new database."""

import os
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from processes import CATRACA, free_port

GUIDE = Path(os.environ["CATRACA_DOCS"], "go-live.md").read_text()
END_OF_OUTPUT = "--- end of output ---"


def with_own_servers(guide):
    for port in ["5001", "5002", "8081", "8082", "9091", "9092"]:
        guide = re.sub(rf"(?<!\d){port}(?!\d)", str(free_port()), guide)
    return guide.replace("postgres://app@localhost/app", f"'{os.environ['POSTGRES']}'")


class GoLive(unittest.TestCase):
    def test_each_command_prints_what_the_guide_shows(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        script, shown = ["set -e"], []
        for language, block in re.findall(r"```(\w+)\n(.*?)```", with_own_servers(GUIDE), re.S):
            if language == "console":
                for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
                    script += [f"{{ {command}\n}} >> printed", f"echo '{END_OF_OUTPUT}' >> printed"]
                    shown.append((command, output))
            elif language != "sh":
                (folder / block.splitlines()[0].removeprefix("# ")).write_text(block)
            elif not block.startswith("cargo install"):
                script.append(block)

        path = f"{Path(CATRACA).parent}:{os.environ['PATH']}"
        shell = subprocess.Popen(["bash", "-c", "\n".join(script)], cwd=folder, env=os.environ | {"PATH": path}, start_new_session=True)
        self.addCleanup(os.killpg, shell.pid, signal.SIGKILL)
        self.assertEqual(shell.wait(timeout=300), 0)

        printed = (folder / "printed").read_text().split(END_OF_OUTPUT + "\n")[:-1]
        self.assertGreater(len(shown), 10)
        for (command, output), actual in zip(shown, printed, strict=True):
            pattern = ".*".join(map(re.escape, output.strip().split("…")))
            self.assertRegex(actual.strip(), f"^{pattern}$", command)
