safety:
  # A step that is cut short by a crash can simply run again.
  side_effect_class: workspace_only
  # For each run. At the limit no further agent step starts, and the task pauses.
  # __BUDGET_NOTE__
  budget: __BUDGET__
