# A study on KubeRay 1.6 or later, with GPU nodes that come and go. UNTESTED: it has never been applied.
#
# Put in your image and bucket. The secret holds the AWS variables and MLFLOW_TRACKING_URI:
#
#     kubectl create secret generic dcae --from-env-file=dcae.env
#     kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: guidance-position
spec:
  entrypoint: >-
    dcae sweep guidance_position --data s3://BUCKET/kitti --out s3://BUCKET/results --budget paper
    --wait --cpus 8 --gpus 1 --parallel 8
  backoffLimit: 5 # The same command again goes on from the checkpoints.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay makes the token, and gives it to its own containers too. Those do not get envFrom.
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: { num-cpus: "0" } # It only drives, so keep it off pre-emptible nodes.
      template:
        spec:
          containers:
            - name: head
              image: &image dcae
              envFrom: &secret [{ secretRef: { name: dcae } }]
              resources:
                limits: { cpu: 4, memory: 16Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secret
                env: [{ name: DCAE_CACHE, value: /cache }]
                volumeMounts: [{ name: cache, mountPath: /cache }, { name: shm, mountPath: /dev/shm }]
                resources:
                  limits: { cpu: 8, memory: 48Gi, nvidia.com/gpu: 1 }
            volumes:
              - { name: cache, emptyDir: { sizeLimit: 200Gi } }
              # For Ray's object store, the loaders' batches and NCCL
              - { name: shm, emptyDir: { medium: Memory, sizeLimit: 20Gi } }
