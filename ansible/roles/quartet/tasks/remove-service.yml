- name: Look for the service
  ansible.builtin.stat:
    path: /etc/systemd/system/{{ quartet_service.name }}.service
  register: quartet_unit

- name: Stop the service
  when: quartet_unit.stat.exists
  ansible.builtin.systemd_service:
    name: "{{ quartet_service.name }}"
    state: stopped
    enabled: false

# The unit goes last, so that a run that was cut short can be repeated.
- name: Remove its files
  when: quartet_unit.stat.exists
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ quartet_service.files + ['/etc/systemd/system/' ~ quartet_service.name ~ '.service'] }}"

- name: Tell systemd
  when: quartet_unit.stat.exists
  ansible.builtin.systemd_service:
    daemon_reload: true
