apiVersion: v2
name: talos-image-cache
description: A pull-through cache for the Talos Image Factory
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [talos, cache, kubevirt, air-gap]
