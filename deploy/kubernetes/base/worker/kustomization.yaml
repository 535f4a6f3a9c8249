# A folder of its own, so that an overlay can make a second kind of worker from it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
