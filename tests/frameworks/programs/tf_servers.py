"""TensorFlow's ParameterServerStrategy. As in its guide, workers and parameter servers serve for ever."""

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type != "chief":
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    slope = tf.Variable(0.0)


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.square(slope - 2)
    slope.assign_sub(0.1 * tape.gradient(loss, slope))


for _ in range(50):
    coordinator.schedule(step)
coordinator.join()
print(f"learnt {slope.numpy():.2f} on {slope.device}")
