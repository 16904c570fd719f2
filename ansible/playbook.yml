- name: Deploy Quartet's agent
  hosts: quartet
  # The role gathers its own, once the fleet file lists every host, so that one that is down is not left out of it.
  gather_facts: false
  roles:
    - quartet
