- {op: replace, path: /metadata/name, value: tokenmill-gpu-worker}
- {op: replace, path: /spec/template/spec/containers/0/name, value: gpu-worker}
- {op: replace, path: /spec/template/spec/containers/0/image, value: tokenmill-cuda}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --gpus=all}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --gpu-layers=all}
- {op: add, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1}
- op: add
  path: /spec/template/spec/tolerations
  value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
# An update frees a GPU before it asks for one, since there may be no spare.
- op: add
  path: /spec/strategy
  value: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
