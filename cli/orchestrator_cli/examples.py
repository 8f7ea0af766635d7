"""The examples of `guide`: by category and command, each shell line with what it is for.

tests/cli/test_guide.py runs every line on its own, and says what the line can count on.
"""

LEGEND = """\
In the examples, manifest.yaml declares a workspace, the workflow `hello` with the step `greet`,
the template `review`, the agent `coder` and the SecretStore `keys`. A variable holds the id of what
it names: $TASK is a completed task, $KEY the active key, and $ATTENTION the item of a failed step.
In $HELD_SESSION the client `me` holds the fencing token 1. A server listens on $PORT.
Every command also takes `-v` and `--help`."""

EXAMPLES: dict[str, dict[str, dict[str, str]]] = {
    "resource": {
        "apply": {
            "orchestrator apply -f manifest.yaml": "Store its resources",
            "orchestrator apply -f manifest.yaml -p demo --dry-run": "See what would change",
            "cat manifest.yaml | orchestrator apply -f - --prune": "Also delete what it leaves out",
        },
        "check": {
            "orchestrator check": "Look for what would go wrong",
            "orchestrator check --workflow hello -o json": "Check one workflow",
        },
        "delete": {
            "orchestrator delete agent/coder --dry-run": "See what would go",
            "orchestrator delete agent/coder --force": "Delete without being asked",
        },
        "describe": {"orchestrator describe workflow/hello": "Print a workflow"},
        "get": {
            "orchestrator get workflows": "List the default project's workflows",
            "orchestrator get agents -l env=dev -o json": "Select by label",
        },
        "manifest export": {"orchestrator manifest export > all.yaml": "Save every resource"},
        "manifest schema": {"orchestrator manifest schema > schema.json": "For your editor"},
        "manifest validate": {"orchestrator manifest validate -f manifest.yaml": "Check a file"},
    },
    "task": {
        "run": {
            "orchestrator run -f manifest.yaml --goal world": "Apply a file and run its workflow",
            "orchestrator run -W hello --step greet --set who=me": "Run one step, with a variable",
            "orchestrator run --template review": "Run a template with no workflow",
            "orchestrator run -f manifest.yaml --dry-run": "See what would run",
        },
        "task cancel": {"orchestrator task cancel $RUNNING_TASK": "End it for good"},
        "task checkout": {
            "orchestrator task checkout $ISOLATED_TASK": "Fetch its branch, and switch to it",
            "orchestrator task checkout $ISOLATED_TASK --no-switch": "Only fetch it",
        },
        "task continue": {
            "orchestrator task continue $TASK 'Handle an empty list too'": "Ask for more work"
        },
        "task create": {
            "orchestrator task create -W hello --goal 'Add a login page'": "Queue a task",
            "orchestrator task create -W hello --name later --no-start": "Leave it for later",
        },
        "task delete": {
            "orchestrator task delete $TASK --force": "Delete one",
            "orchestrator task delete --all --status completed --force": "Delete all that are done",
        },
        "task diff": {
            "orchestrator task diff $ISOLATED_TASK": "Read what it changed",
            "orchestrator task diff $ISOLATED_TASK --stat": "See which files",
        },
        "task evidence": {
            "orchestrator task evidence orchestrator://runs/$RUN": "See a run and its output",
            "orchestrator task evidence orchestrator://runs/$RUN/stderr": "See one stream",
        },
        "task info": {"orchestrator task info $TASK -o table": "See its items and runs"},
        "task items": {"orchestrator task items $FAILED_TASK": "See which items failed, and why"},
        "task list": {
            "orchestrator task list": "List the newest tasks",
            "orchestrator task list --status failed -v": "List the failed ones, with reasons",
        },
        "task logs": {
            "orchestrator task logs $TASK --tail 20": "Print the last lines",
            "orchestrator task logs $TASK --follow --timestamps": "Follow until it ends",
        },
        "task pause": {
            "orchestrator task pause $RUNNING_TASK --reason 'wrong branch'": "Pause, and say why"
        },
        "task recover": {"orchestrator task recover $RUNNING_TASK": "Go on after a lost worker"},
        "task resume": {
            "orchestrator task resume $FAILED_TASK": "Run what failed again",
            "orchestrator task resume $COSTLY_TASK --budget-usd 20": "Raise its budget to $20",
        },
        "task retry": {"orchestrator task retry $FAILED_ITEM --force": "Run one item again"},
        "task start": {"orchestrator task start $NEW_TASK": "Start one made with --no-start"},
        "task timeline": {
            "orchestrator task timeline $FAILED_TASK": "See what it did, and where it first failed",
            "orchestrator task timeline $TASK --category failure --follow": "Follow its failures",
        },
        "task trace": {
            "orchestrator task trace $FAILED_TASK": "See its cycles, and what is odd",
            "orchestrator task trace $TASK --verbose -o json": "Give every run to a program",
        },
        "task wait": {"orchestrator task wait $TASK --timeout 600": "Wait for it in a script"},
        "task watch": {"orchestrator task watch $RUNNING_TASK --timeout 1": "Glance at progress"},
    },
    "resume": {
        "resume boundaries": {
            "orchestrator resume boundaries $FAILED_TASK": "See where it can go on from"
        },
        "resume execute": {
            "orchestrator resume execute $PLAN --expected-state-version $STATE_VERSION"
            " --reason 'reviewed preview' --idempotency-key resume-1": "Do what was previewed"
        },
        "resume plan": {
            "orchestrator resume plan $STOPPED_TASK --boundary $BOUNDARY"
            " --mode restart_from_boundary": "Preview a child task that begins at that step"
        },
    },
    "agent": {
        "agent cordon": {"orchestrator agent cordon coder": "Give it no new steps"},
        "agent drain": {"orchestrator agent drain coder --timeout 60": "Let its steps finish"},
        "agent list": {"orchestrator agent list": "See each agent's state and health"},
        "agent uncordon": {"orchestrator agent uncordon coder": "Put it back in service"},
    },
    "session": {
        "agent session attach": {
            "orchestrator agent session attach $SESSION --mode writer --client-id me": (
                "Take the lease; with --interactive, type into it from this terminal"
            )
        },
        "agent session close": {
            "orchestrator agent session close $SESSION --reason done": "End its processes"
        },
        "agent session detach": {
            "orchestrator agent session detach $HELD_SESSION --mode writer --client-id me"
            " --fencing-token 1": "Release the lease"
        },
        "agent session get": {"orchestrator agent session get $SESSION": "See who holds it"},
        "agent session heartbeat": {
            "orchestrator agent session heartbeat $HELD_SESSION --client-id me"
            " --fencing-token 1": "Keep the lease"
        },
        "agent session list": {
            "orchestrator agent session list --state detached": "List the live ones with no writer"
        },
        "agent session read": {
            "orchestrator agent session read $SESSION": "Print its transcript so far",
            "orchestrator agent session read $SESSION --offset 0 --chunks-json": "For a program",
        },
        "agent session resolve": {
            "orchestrator agent session resolve --pid 1234": "Find the session of a process"
        },
        "agent session send-input": {
            "orchestrator agent session send-input $HELD_SESSION --client-id me"
            " --fencing-token 1 --text hello --idempotency-key input-1": "Type a line, once"
        },
    },
    "store": {
        "store delete": {"orchestrator store delete notes plan": "Delete an entry"},
        "store get": {
            "orchestrator store put notes a B && orchestrator store get notes a": "Read it back"
        },
        "store list": {"orchestrator store list notes --limit 10": "List the newest entries"},
        "store prune": {"orchestrator store prune notes": "Apply the store's retention"},
        "store put": {
            "orchestrator store put notes plan 'Start with the tests'": "Keep a value",
            "orchestrator store put notes file - < manifest.yaml": "Keep what stdin holds",
        },
    },
    "secret": {
        "secret key history": {"orchestrator secret key history": "See what happened to the keys"},
        "secret key list": {"orchestrator secret key list": "List the keys"},
        "secret key rotate": {"orchestrator secret key rotate": "Encrypt with a new key"},
        "secret key status": {"orchestrator secret key status": "See which key is active"},
        "secret key revoke": {
            "orchestrator secret key revoke $KEY --force && orchestrator secret key bootstrap"
            " && orchestrator secret key rotate --resume": "Replace a key that has leaked"
        },
        "secret key bootstrap": {
            "orchestrator secret key revoke $KEY --force; orchestrator secret key bootstrap": (
                "Make a key when none is active"
            )
        },
        "tool secret-rotate": {
            "orchestrator tool secret-rotate keys API_KEY --value new-value": "Change one secret"
        },
    },
    "history": {
        "audit get": {"orchestrator audit get $REQUEST": "Look up the request_id of a reply"},
        "audit list": {"orchestrator audit list -p default --status failed": "List what failed"},
        "audit verify": {"orchestrator audit verify": "Check that no record was changed"},
        "event cleanup": {
            "orchestrator event cleanup --older-than 7 --dry-run": "Count what would go",
            "orchestrator event cleanup --older-than 7 --archive": "Archive it, then delete it",
        },
        "event list": {"orchestrator event list --task $TASK --type step": "List its step events"},
        "event stats": {"orchestrator event stats": "Count the stored events"},
        "handoff generate": {"orchestrator handoff generate $FAILED_TASK": "Brief the next person"},
        "handoff get": {"orchestrator handoff get $HANDOFF -o yaml": "Read a stored briefing"},
    },
    "metrics": {
        "metrics process": {
            "orchestrator metrics process -p default": "See the last 24 hours",
            "orchestrator metrics process -p default --window 7d --bucket 1d -o json": "By the day",
        },
        "metrics prune": {"orchestrator metrics prune --retention-days 30": "Delete old samples"},
        "metrics rebuild": {"orchestrator metrics rebuild -p default": "Sum up the samples again"},
        "qa doctor": {"orchestrator qa doctor": "See what share of tasks completes"},
    },
    "database": {
        "db backup": {"orchestrator db backup backup-$(date +%F)": "Back up to a new directory"},
        "db cleanup": {"orchestrator db cleanup --older-than 7": "Delete logs older than a week"},
        "db migrations list": {"orchestrator db migrations list": "See which are applied"},
        "db status": {"orchestrator db status -o table": "See versions and sizes"},
        "db vacuum": {"orchestrator db vacuum": "Reclaim space after a clean-up"},
    },
    "attention": {
        "attention action": {
            "orchestrator attention action $ATTENTION resume_task --expected-version 1": (
                "Run a failed task again"
            ),
            "orchestrator attention action $APPROVAL approve_decision --expected-version 1"
            " --answer 'ship it'": "Let a waiting step go on",
        },
        "attention ask": {
            "echo 'colour=$(orchestrator attention ask \"Red or blue?\")' > step.sh": (
                "Write a step that asks, and waits for the answer"
            ),
        },
        "attention claim": {
            "orchestrator attention claim $ATTENTION --expected-version 1": "Say that it is yours"
        },
        "attention follow": {
            "timeout 2 orchestrator attention follow --after 0 || true": "Print its changes"
        },
        "attention get": {"orchestrator attention get $ATTENTION": "See what it asks for"},
        "attention list": {
            "orchestrator attention list": "See what needs a person",
            "orchestrator attention list --assignee me": "See what you have claimed",
            "orchestrator attention list --state resolved -o json": "Review past decisions",
        },
        "attention resolve": {
            "orchestrator attention resolve $ATTENTION --expected-version 1 --reason reviewed": (
                "Close it"
            ),
        },
        "attention snooze": {
            "orchestrator attention snooze $ATTENTION --expected-version 1"
            " --until 2099-07-13T09:00:00Z": "Put it off",
        },
    },
    "system": {
        "completion": {
            'eval "$(orchestrator completion bash)"': "In ~/.bashrc; likewise in ~/.zshrc",
            "orchestrator completion fish > orchestrator.fish": "For ~/.config/fish/completions/",
        },
        "daemon maintenance": {
            "orchestrator daemon maintenance --enable": "Refuse new tasks",
            "orchestrator daemon maintenance --disable": "Accept them again",
        },
        "daemon status": {"orchestrator daemon status --wait-ready": "Wait until it can serve"},
        "daemon stop": {"orchestrator daemon stop": "Stop it, and wait until it is gone"},
        "debug": {
            "orchestrator debug": "See the workers and what they run",
            "orchestrator debug --component config": "See the settings and resources in force",
        },
        "debug sandbox-probe alloc-memory": {
            "orchestrator debug sandbox-probe alloc-memory --total-mb 64": "Try max_memory_mb"
        },
        "debug sandbox-probe cpu-burn": {
            "orchestrator debug sandbox-probe cpu-burn --secs 0.2": "Try max_cpu_seconds"
        },
        "debug sandbox-probe dns-resolve": {
            "orchestrator debug sandbox-probe dns-resolve --host localhost": "Try the network"
        },
        "debug sandbox-probe open-files": {
            "orchestrator debug sandbox-probe open-files --count 128": "Try max_open_files"
        },
        "debug sandbox-probe spawn-children": {
            "orchestrator debug sandbox-probe spawn-children --sleep-secs 0": "Try max_processes"
        },
        "debug sandbox-probe tcp-connect": {
            "orchestrator debug sandbox-probe tcp-connect --host 127.0.0.1 --port $PORT": "Try it"
        },
        "debug sandbox-probe write-file": {
            "orchestrator debug sandbox-probe write-file --path probe.txt": "Try writable_paths"
        },
        "guide": {
            "orchestrator guide task logs": "Read about one command",
            "orchestrator guide -c task -f json": "Give a category to a program",
        },
        "init": {"orchestrator init .": "Make this directory the default workspace"},
        "service list": {"orchestrator service list": "See which processes are connected"},
        "version": {"orchestrator version -o json": "Print the version and commit"},
    },
}
