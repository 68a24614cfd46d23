"""Another team's DAG, which waits until tonight's ETL of the `expenses` feed has ended well for acme.

The sensor holds no worker slot while it waits, and fails at once if that ETL crashed.
"""

from datetime import timedelta
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from etl_feed.sensors import EtlDoneSensor

with DAG("expenses_consumer", schedule="0 3 * * *", catchup=False, tags=["etl-feed", "example"], doc_md=__doc__):
    wait_done = EtlDoneSensor(
        feed=Path(__file__).parent / "feeds" / "expenses.yaml",
        tenant="acme",
        deferrable=True,
        poke_interval=10,
        timeout=timedelta(hours=4),
    )
    read_job_status = SQLExecuteQueryOperator(
        task_id="read_job_status",
        conn_id="etl_ledger",
        sql="SELECT status, affected_rows FROM etl_feed.etl_job_status WHERE run_id = %(run_id)s",
        parameters={"run_id": wait_done.output},
        show_return_value_in_logs=True,
    )
    wait_done >> read_job_status
