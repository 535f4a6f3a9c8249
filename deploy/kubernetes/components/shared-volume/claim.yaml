apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tokenmill-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
