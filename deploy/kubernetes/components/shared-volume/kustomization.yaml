# Models, inputs and results on one volume that every pod mounts at /data.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
configMapGenerator:
  - name: tokenmill
    behavior: merge
    literals: [ROOT=/data]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: data, persistentVolumeClaim: {claimName: tokenmill-data}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: data, mountPath: /data}
