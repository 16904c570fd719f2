- name: Find the package manager
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", pkg_mgr]

- name: See whether apt has work to do
  when: ansible_facts.pkg_mgr == 'apt' and quartet_packages | length > 0
  ansible.builtin.command:
    argv: "{{ ['dpkg-query', '--show', '--showformat=${Status};'] + quartet_packages }}"
  register: quartet_installed
  check_mode: false
  changed_when: false
  failed_when: false

# Only then are its lists refreshed, which takes long and counts as a change.
- name: Install OpenBLAS with apt
  when: quartet_installed is not skipped and quartet_installed.stdout != 'install ok installed;' * quartet_packages | length
  ansible.builtin.apt:
    name: "{{ quartet_packages }}"
    update_cache: true

- name: Install OpenBLAS
  when: ansible_facts.pkg_mgr != 'apt' and quartet_packages | length > 0
  ansible.builtin.package:
    name: "{{ quartet_packages }}"

- name: Copy the agent, if this host can run it
  ansible.builtin.copy:
    src: "{{ quartet_agent }}"
    dest: /usr/local/bin/agent
    owner: root
    mode: "0755"
    validate: "%s --version"
  notify: Restart the agent

- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: [/etc/quartet, /etc/sysusers.d]

- name: Describe the service to systemd
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "0644"
  loop: "{{ quartet_system_files }}"
  notify: Restart the agent

- name: Make the service's user and the machine's lock
  ansible.builtin.shell: systemd-sysusers quartet.conf && systemd-tmpfiles --create quartet.conf
  register: quartet_user
  changed_when: "'Creating' in quartet_user.stderr"

- name: Copy the certificates and the host's key
  ansible.builtin.copy:
    src: "{{ quartet_pki }}/{{ item.src }}"
    dest: /etc/quartet/{{ item.dest }}
    owner: root
    group: quartet
    mode: "0640"
  loop:
    - { src: ca.pem, dest: ca.pem }
    - { src: "{{ inventory_hostname }}.pem", dest: agent.pem }
    - { src: "{{ inventory_hostname }}.key", dest: agent.key }
  diff: false
  notify: Restart the agent

# The agent reads it for each call, and needs no restart.
- name: Write the deny list
  ansible.builtin.copy:
    content: "{{ (['# Written by Ansible.'] + quartet_denied_controllers) | join('\n') }}\n"
    dest: /etc/quartet/denied.txt
    mode: "0644"

- name: Write the agent's settings
  ansible.builtin.template:
    src: agent.toml.j2
    dest: /etc/quartet/agent.toml
    mode: "0644"
  notify: Restart the agent
