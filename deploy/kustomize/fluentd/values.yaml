# The chart's values that deploy/render.py makes this folder from.
fluentd:
  address: fluentd.logging:24224
