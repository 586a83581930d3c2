"""Turns the benchmarks' JSON into a verdict on each target, tables and a chart."""
