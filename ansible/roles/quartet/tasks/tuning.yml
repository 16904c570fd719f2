- name: Tune the host
  when: quartet_is_tuned
  block:
    - name: Copy the tuning script
      ansible.builtin.copy:
        src: quartet-tune.sh
        dest: /usr/local/sbin/quartet-tune
        mode: "0755"

    - name: Describe the tuning to systemd
      ansible.builtin.template:
        src: quartet-tuning.service.j2
        dest: /etc/systemd/system/quartet-tuning.service
        mode: "0644"
      register: quartet_tuning

    - name: Apply it, now and at each boot
      ansible.builtin.systemd_service:
        name: quartet-tuning
        state: "{{ 'restarted' if quartet_tuning is changed else 'started' }}"
        enabled: true
        daemon_reload: "{{ quartet_tuning is changed }}"

- name: Undo the tuning
  when: not quartet_is_tuned
  ansible.builtin.import_tasks: remove-service.yml
  vars:
    quartet_service: "{{ quartet_tuning_service }}"
