# The tag of every image. Changing it rolls all three workloads.
tag: "1"
replicas: 3
