# The chart's values that deploy/render.py makes this folder from.
katib:
  enabled: true
  gate: true
