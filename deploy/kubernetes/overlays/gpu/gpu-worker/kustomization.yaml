apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../base/worker]
labels:
  - pairs: {app.kubernetes.io/name: tokenmill, app.kubernetes.io/component: gpu-worker}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    path: patch.yaml
