# It returns once the running campaign has finished, or has had `quartet_stop_timeout_seconds`.
- name: Restart the agent
  become: true
  ansible.builtin.systemd_service:
    name: quartet-agent
    state: restarted
    daemon_reload: true
