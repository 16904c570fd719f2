# `absent` uninstalls.
quartet_state: present

# On the control machine.
quartet_controller: controller
quartet_agent: "{{ lookup('ansible.builtin.pipe', 'command -v ' ~ quartet_controller | quote) | dirname }}/agent"
quartet_fleet_dir: "{{ inventory_dir }}"
quartet_group: quartet
quartet_renew_days: 30

# The agent's settings. A host may also have `quartet_address`, `quartet_port` and `quartet_labels`.
quartet_listen: 0.0.0.0
quartet_quota: 20GiB
quartet_stop_timeout_seconds: 600
quartet_denied_controllers: []
quartet_packages: "{{ ['libopenblas0'] if ansible_facts.pkg_mgr == 'apt' else ['openblas'] }}"

# Tuning, such as `performance` and `false`. Null leaves a setting as the host had it.
quartet_governor: null
quartet_turbo: null
