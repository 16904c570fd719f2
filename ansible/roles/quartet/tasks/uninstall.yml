- name: Remove the services
  ansible.builtin.include_tasks:
    file: remove-service.yml
    apply:
      become: true
  loop: ["{{ quartet_agent_service }}", "{{ quartet_tuning_service }}"]
  loop_control:
    loop_var: quartet_service

- name: Remove the service's user
  become: true
  ansible.builtin.user:
    name: quartet
    state: absent

- name: Discard the host's certificate
  delegate_to: localhost
  vars: { ansible_become: false }
  ansible.builtin.file:
    path: "{{ quartet_pki }}/{{ inventory_hostname }}.{{ item }}"
    state: absent
  loop: [pem, key]

- name: List the hosts that are left
  ansible.builtin.import_tasks: fleet.yml
