"""`make test-deploy`: the image, the Compose file and the Kubernetes containers, on a real engine."""
