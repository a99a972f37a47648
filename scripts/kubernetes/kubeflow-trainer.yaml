# A runtime for Kubeflow Trainer v2, and a job of four pods on it. See docs/guides/kubernetes.md.
# Under its torch policy, Trainer sets PET_NNODES, PET_NODE_RANK, PET_NPROC_PER_NODE, PET_MASTER_ADDR and
# PET_MASTER_PORT, which ddplaunch reads as torchrun does.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: ddplaunch
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      network:
        # A pod is ready only once its workers run, and for that the others must find it first.
        publishNotReadyAddresses: true
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              # Counts pods. If pod 0 is evicted, all others end with 143 and are replaced too.
              backoffLimit: 12
              podFailurePolicy:
                rules:
                  - action: Ignore
                    onPodConditions:
                      - type: DisruptionTarget
                        status: "True"
                  # 137 is what a pod gets when memory runs out, since the kernel then kills ddplaunch with the workers.
                  # Any other failure has already used ddplaunch's own restarts.
                  - action: FailJob
                    onExitCodes:
                      operator: NotIn
                      values: [137, 143]
              template:
                spec:
                  restartPolicy: Never
                  # Longer than PET_SHUTDOWN_TIMEOUT, so that ddplaunch has time to report.
                  terminationGracePeriodSeconds: 120
                  containers:
                    - name: node
                      image: registry.example/train:latest
                      env:
                        - name: PET_MAX_RESTARTS
                          value: "3"
                        - name: PET_SHUTDOWN_TIMEOUT
                          value: "100"
                        - name: PET_HTTP_PORT
                          value: "9400"
                        - name: PET_TERMINATION_LOG
                          value: /dev/termination-log
                        - name: DDP_SECRET
                          valueFrom:
                            secretKeyRef:
                              name: ddplaunch
                              key: secret
                      ports:
                        - name: http
                          containerPort: 9400
                      # The port opens once the NVIDIA driver has listed the GPUs, which may take 120 s.
                      startupProbe:
                        httpGet: {path: /healthz, port: http}
                        periodSeconds: 5
                        failureThreshold: 36
                      livenessProbe:
                        httpGet: {path: /healthz, port: http}
                        periodSeconds: 20
                        timeoutSeconds: 10
                        failureThreshold: 6
                      readinessProbe:
                        httpGet: {path: /readyz, port: http}
                        periodSeconds: 10
                        timeoutSeconds: 5
                      terminationMessagePolicy: FallbackToLogsOnError
                      volumeMounts:
                        - name: shm
                          mountPath: /dev/shm
                  volumes:
                    # The default 64 MiB is too little for NCCL and for data loaders.
                    - name: shm
                      emptyDir:
                        medium: Memory
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: ddplaunch
  trainer:
    image: registry.example/train:latest
    command: [ddplaunch, train.py]
    numNodes: 4
    resourcesPerNode:
      limits:
        nvidia.com/gpu: "8"
