"""Which tasks go with one that is cleared alone."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain
from airflow.serialization.serialized_objects import DagSerialization

from etl_feed import feed_dag, feed_task_group
from etl_feed.operators import EtlDeliveryOperator, EtlGenerateOperator, EtlWindowOperator
from etl_feed.page.dag_tasks import later_steps, read_tasks
from tests.test_builders import feed


def after(dag, task_id):
    return later_steps(read_tasks(DagSerialization.to_dict(dag)["dag"]), task_id)


def test_the_tenants_later_steps_and_the_roll_up():
    assert after(feed_dag(feed()), "acme.zip") == {"acme.deliver", "acme.report", "roll_up"}
    assert after(feed_dag(feed(layout="mapped")), "send") == {"announce", "roll_up"}


def test_none_beyond_a_task_of_the_users_and_none_of_another_feed():
    acme = {"feed": feed(), "tenant": "acme"}
    with DAG("approved") as approved:
        steps = EtlWindowOperator(**acme), EtlGenerateOperator(**acme)
        chain(*steps, EmptyOperator(task_id="approve"), EtlDeliveryOperator(**acme))
    assert after(approved, "window") == {"generate"}
    with DAG("both") as both:
        feed_task_group(feed(layout="compact")) >> feed_task_group(feed(name="payroll", layout="mapped"))
    assert after(both, "expenses.acme") == {"expenses.roll_up"}
