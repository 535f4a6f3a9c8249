# Lets KEDA log in to Redis, and follow the secret's generated name.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [authentication.yaml]
configurations: [references.yaml]
