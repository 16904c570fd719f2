quartet_pki: "{{ quartet_fleet_dir }}/pki"
quartet_default_port: 7411
quartet_is_tuned: "{{ quartet_governor is not none or quartet_turbo is not none }}"
quartet_system_files:
  - { src: quartet-agent.service, dest: /etc/systemd/system/quartet-agent.service }
  - { src: sysusers.conf, dest: /etc/sysusers.d/quartet.conf }
  - { src: tmpfiles.conf, dest: /etc/tmpfiles.d/quartet.conf }
quartet_agent_service:
  name: quartet-agent
  files: [/usr/local/bin/agent, /etc/quartet, /var/lib/quartet, /etc/sysusers.d/quartet.conf, /etc/tmpfiles.d/quartet.conf]
quartet_tuning_service:
  name: quartet-tuning
  files: [/usr/local/sbin/quartet-tune]
