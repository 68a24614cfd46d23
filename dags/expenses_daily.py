"""Every night, the customers get their changed rows over SFTP. The whole feed is in feeds/expenses.yaml."""

from pathlib import Path

from etl_feed import feed_dag

# Airflow reads only files that hold the words "airflow" and "dag", as this comment does.
dag = feed_dag(Path(__file__).parent / "feeds" / "expenses.yaml", doc_md=__doc__)
