apiVersion: v2
name: shop
description: One workload of each kind, for trying Helm against Coracle
version: 0.1.0
