# Every night, each customer gets the rows of its own that have changed.
name: expenses
schedule: "0 2 * * *"
tags: [etl-feed, example]

source_conn_id: expenses_db
ledger_conn_id: etl_ledger
smtp_conn_id: feed_smtp
alert_email: on-call@sender.example
export_location: ${ETL_FEED_EXPORTS:-/var/lib/etl-feed}

incremental: true
zip: true
remote_dir: inbox
tenant_column: tenant_id

tables:
  - name: public.currency
    shared: true # every tenant gets all its rows
  - name: public.report
    cursor: updated_at
  - name: public.expense
    cursor: updated_at
    exclude: [card_number]
  - name: public.receipt
    where: report_id IN (SELECT id FROM public.report WHERE tenant_id = :tenant)

# A customer who signs up gets a file from the next run. Each column is a setting, and NULL inherits the feed's.
tenants_from:
  query: |
    SELECT slug AS id, id AS value, slug || '_sftp' AS sftp_conn_id, email, db_type, zip, NOT active AS paused
    FROM public.customer ORDER BY customer.id
