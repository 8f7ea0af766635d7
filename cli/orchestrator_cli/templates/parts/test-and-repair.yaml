- id: test
  command: &tests __TEST__
  execution_profile: sandbox
  behavior: {on_failure: {action: continue}}
- id: repair
  prehook: &needed {when: __REPAIR_WHEN__, reason: the tests pass}
  required_capability: implement
  template: repair
  execution_profile: sandbox
# Whatever the agent says, the task completes only if the tests pass.
- id: verify
  prehook: *needed
  builtin: self_test
  command: *tests
  execution_profile: sandbox
