# @package _global_
# No logger. The run still writes metrics.json.
logger: none
