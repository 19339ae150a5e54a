"""Reports: what a run did, for programs and for people."""

from passman.reports.as_json import cost_to_json, result_to_json
from passman.reports.files import write_dot, write_report, write_trace

__all__ = ["cost_to_json", "result_to_json", "write_dot", "write_report", "write_trace"]
