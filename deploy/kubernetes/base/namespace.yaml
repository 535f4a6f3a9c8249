apiVersion: v1
kind: Namespace
metadata:
  name: tokenmill
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Bind a cloud role to this account to reach S3 without keys.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenmill
automountServiceAccountToken: false
