"""One page that says in plain words how a model does. docs/report.md is the guide."""

from jetsc.reporting.page import check_report_path, write_report

__all__ = ["check_report_path", "write_report"]
