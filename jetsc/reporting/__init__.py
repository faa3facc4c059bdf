"""An HTML report of a model's test results, in plain words. docs/report.md is the guide."""

from jetsc.reporting.page import check_report_path, write_report

__all__ = ["check_report_path", "write_report"]
