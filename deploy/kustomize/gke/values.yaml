# The chart's values that deploy/render.py makes this folder from.
cloudLogging:
  enabled: true
