"""Calling the coordination tools, as a scripted agent or as the test itself."""

import json
import subprocess

from support.agents import Scripted, work
from support.install import resource, until, wait_for

WAITS = f"touch begun; {until('finished')}"


def hosting(id="work", **fields):
    return work(id, {"toolHosting": "stdio"}, **fields)


def tool(name, **args):
    return {"tool": name, "args": args}


def set_targets(project, **targets):
    spec = {"work_dir": ".", "qa_targets": ["items"], "test_targets": targets}
    project.apply(resource("Workspace", "default", **spec))


def answers(details):
    """What each call gave the agent: a value, or the text of an error."""
    told = [e["payload"] for e in details["events"] if e["event_type"] == "driver_tool_result"]
    return [each["payload"] if each["is_error"] else json.loads(each["payload"]) for each in told]


class Client:
    """Starts a task whose agent only waits, and speaks to that run's server in its place."""

    def __init__(self, project, *steps, **agent):
        self._project = project
        Scripted(project, {"do": [{"sh": WAITS}]}, **agent)
        project.workflow(*(steps or [hosting()]))
        self.task = project.create(goal="go")
        wait_for((project.path / "begun").exists)
        [file] = project.install.data.private.glob(f"workers/*/{self.task[:24]}*/mcp.json")
        self.config = json.loads(file.read_text())["mcpServers"]["orch"]
        self.server = self.connect()

    def connect(self, **env):
        argv, env = [self.config["command"], *self.config["args"]], self.config["env"] | env
        return subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, stderr=-1, text=True)

    def say(self, line):
        print(line, file=self.server.stdin, flush=True)

    def send(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        self.say(json.dumps(message | ({} if id is None else {"id": id})))

    def read(self):
        return json.loads(self.server.stdout.readline())

    def request(self, method, **params):
        self.send(method, 0, **params)
        return self.read()

    def begin(self, name, id=0, **arguments):
        self.send("tools/call", id, name=name, arguments=arguments)

    def answer(self):
        result = self.read()["result"]
        text = result["content"][0]["text"]
        return text if result["isError"] else json.loads(text)

    def call(self, name, **arguments):
        self.begin(name, **arguments)
        return self.answer()

    def finish(self):
        self._project.write("finished", "")
        done = self._project.wait(self.task)
        self.server.communicate()
        return done
