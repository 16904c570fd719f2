quartet:
  vars:
    ansible_pipelining: true
  hosts:
    cpu-01:
      ansible_host: cpu-01.example.org
      quartet_labels: { rack: a }
      quartet_governor: performance
      quartet_turbo: false
    gpu-01:
      ansible_host: gpu-01.example.org
      quartet_labels: { rack: b, gpu: h100 }
    arm-01:
      ansible_host: arm-01.example.org
      quartet_agent: /opt/quartet-aarch64/agent
