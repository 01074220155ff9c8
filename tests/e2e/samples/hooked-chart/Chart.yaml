apiVersion: v2
name: hooked
description: A chart whose hook makes a Secret, and whose webhook guards ConfigMaps
version: 0.1.0
