apiVersion: v2
name: banners
description: An operator with a validating webhook
version: 0.1.0
appVersion: 0.1.0
