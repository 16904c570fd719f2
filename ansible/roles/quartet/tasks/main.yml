- name: Check the host's settings
  ansible.builtin.assert:
    that:
      - quartet_state in ['present', 'absent']
      - inventory_hostname not in ['ca', 'controller']
      - inventory_hostname in groups[quartet_group]
    fail_msg: >-
      quartet_state must be present or absent, and the host must be in the group {{ quartet_group }},
      under a name other than ca or controller
    quiet: true

- name: Install
  when: quartet_state == 'present'
  block:
    - name: Issue certificates
      ansible.builtin.import_tasks: certificates.yml
      delegate_to: localhost
      vars: { ansible_become: false }

    - name: List the hosts
      ansible.builtin.import_tasks: fleet.yml

    - name: Install the agent
      ansible.builtin.import_tasks: install.yml
      become: true

    - name: Tune the host, or put it back
      ansible.builtin.import_tasks: tuning.yml
      become: true

    - name: Restart what has changed
      ansible.builtin.meta: flush_handlers

    - name: Start the agent
      become: true
      ansible.builtin.systemd_service:
        name: quartet-agent
        state: started
        enabled: true

    - name: Call the agent as a controller does
      delegate_to: localhost
      vars: { ansible_become: false }
      ansible.builtin.command:
        argv: ["{{ quartet_controller }}", hosts, --fleet, "{{ quartet_fleet_dir }}/fleet.toml", --hosts, "{{ inventory_hostname }}"]
      changed_when: false

- name: Uninstall
  ansible.builtin.include_tasks: uninstall.yml
  when: quartet_state == 'absent'
