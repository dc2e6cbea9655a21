# @package _global_
# A CSV file for each stage, under logs/ in the run directory.
logger: csv
