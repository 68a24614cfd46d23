"""A task for each step of a feed, one for all steps, and one for a job with no feed."""

from etl_feed.operators.closing import EtlReportOperator, EtlRollUpOperator
from etl_feed.operators.job import EtlJobOperator
from etl_feed.operators.mapped import EtlTenantsOperator
from etl_feed.operators.steps import (
    EtlDeliveryOperator,
    EtlFeedOperator,
    EtlGenerateOperator,
    EtlLogScanOperator,
    EtlPreflightOperator,
    EtlWindowOperator,
    EtlZipOperator,
)

__all__ = [
    "EtlDeliveryOperator",
    "EtlFeedOperator",
    "EtlGenerateOperator",
    "EtlJobOperator",
    "EtlLogScanOperator",
    "EtlPreflightOperator",
    "EtlReportOperator",
    "EtlRollUpOperator",
    "EtlTenantsOperator",
    "EtlWindowOperator",
    "EtlZipOperator",
]
