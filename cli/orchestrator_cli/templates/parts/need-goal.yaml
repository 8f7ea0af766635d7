- id: need-goal
  builtin: init_once
  command: test -n {goal} || { echo 'Run this again with --goal "What to build".'; exit 1; }
