"""TensorFlow's MultiWorkerMirroredStrategy. Each process says which rows it saw, and what it learnt."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    slope = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)


@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(slope * x - 2 * x))
    slope.assign_sub(0.001 * tape.gradient(loss, slope))
    return tf.size(x)


batches = strategy.experimental_distribute_dataset(tf.data.Dataset.range(8, output_type=tf.float32).batch(4))
seen = sum(int(strategy.run(step, (batch,))) for batch in batches)
print(
    f"process {strategy.cluster_resolver.task_id} of {strategy.num_replicas_in_sync} saw {seen} rows: {slope.numpy()}"
)
