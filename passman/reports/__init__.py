"""Reports: what a run did, for programs and for people."""

from passman.reports.as_json import cost_to_json, result_to_json
from passman.reports.files import check_report_path, check_side_file, write_dot, write_report, write_trace

__all__ = [
    "check_report_path",
    "check_side_file",
    "cost_to_json",
    "result_to_json",
    "write_dot",
    "write_report",
    "write_trace",
]
