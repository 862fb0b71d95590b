# This file: what a Vagrantfile takes from the computer that it runs on.

module Recorder
  @inputs = []

  class << self
    attr_reader :inputs
    # The machine whose block is running, if any.
    attr_accessor :machine

    # Unless `indirect`, only the user's own code counts, and not a library that works for it.
    def input(kind, name, value = nil, indirect: false)
      frames = caller_locations.reject { |frame| own?(frame) }
      between = frames.take_while { |frame| library?(frame) }
      return if between.size == frames.size || between.any? { |frame| frame.path.include?("/rubygems") }
      return unless indirect || between.empty?
      @inputs << { kind: kind, name: text(name), value: value.nil? ? nil : text(value), at: place(frames), machine: machine }
    end

    def path?(value)
      value.is_a?(String) || value.is_a?(Pathname)
    end

    def read(path)
      input("file", File.expand_path(path), indirect: true) if path?(path)
    end

    # The machines are new, so no disk of VirtualBox's exists yet, and the file must ask for each.
    def exists(path)
      return false if path.to_s =~ /\.(vdi|vmdk|vhdx?)\z/i
      yield.tap { |found| input("exists", File.expand_path(path), found) if path?(path) }
    end

    # Vagrant itself is never started: a Vagrantfile calls it to install plugins, and to run itself again.
    def vagrant?(words)
      command = words.flatten.grep(String).join(" ")
      (command =~ %r{\A\s*(sudo\s+)?(\S*/)?vagrant(\s|\z)}).tap { |found| input("skipped", command, indirect: true) if found }
    end

    def plugin_list
      IO.binread(VAGRANTFILE).scan(/vagrant-[\w-]+/).map { |name| "#{name} (1.0.0, global)\n" }.join
    end

    # Wraps methods of an object. The block gets the arguments, and a proc that calls the original.
    def watch(object, *names, &watcher)
      wrapper = Module.new
      names.each do |name|
        wrapper.send(:define_method, name) do |*args, &block|
          watcher.call(args, -> { super(*args, &block) })
        end
        wrapper.send(:ruby2_keywords, name) if wrapper.respond_to?(:ruby2_keywords, true)
      end
      wrapper.send(:private, *names) if object == Object
      (object == Object ? object : object.singleton_class).prepend(wrapper)
    end

    def watch_inputs
      watch_environment
      watch_files
      watch_commands
      watch_host
    end

    def watch_environment
      lookup = ENV.method(:[])
      watch(ENV, :[], :fetch, :key?, :has_key?, :include?, :member?) do |args, original|
        input("env", args[0], lookup.call(args[0]))
        original.call
      end
      watch(ENV, :to_h, :to_hash, :to_a, :each, :each_pair, :select, :filter, :reject, :values, :values_at, :slice) do |_, original|
        input("environment", "ENV")
        original.call
      end
    end

    def watch_files
      File.define_singleton_method(:exists?) { |path| exist?(path) }
      Dir.define_singleton_method(:exists?) { |path| exist?(path) }
      watch(File, :exist?, :file?, :directory?, :readable?) { |args, original| exists(args[0], &original) }
      watch(Dir, :exist?) { |args, original| exists(args[0], &original) }
      watch(Dir, :glob, :[], :entries, :children) do |args, original|
        input("listing", args[0])
        original.call
      end
      Pathname.prepend(Module.new do
        %i[exist? file? directory?].each { |name| define_method(name) { Recorder.exists(self) { super() } } }
      end)
      reader = lambda do |args, original|
        read(args[0]) unless args[1].is_a?(String) && args[1] =~ /\A[wa]/
        original.call
      end
      watch(IO, :read, :binread, :readlines, :foreach, &reader)
      watch(File, :open, :new, &reader)
      watch(Object, :open, &reader)
    end

    def watch_commands
      watch(Object, :`) do |args, original|
        next plugin_list if vagrant?(args)
        begin
          original.call.tap { |output| input("command", args[0], output) }
        rescue Errno::ENOENT
          input("missing", args[0])
          ""
        end
      end
      [Object, Kernel].each do |object|
        watch(object, :system) do |args, original|
          vagrant?(args) ? true : original.call.tap { input("command", args.grep(String).join(" ")) }
        end
        watch(object, :exec) { |args, _| input("skipped", args.flatten.grep(String).join(" ")) }
      end
      watch(Open3, :capture2, :capture2e, :capture3) do |args, original|
        original.call.tap { |result| input("command", args.grep(String).join(" "), result[0]) }
      end
      [[IO, :popen], [Open3, :popen2, :popen2e, :popen3]].each do |object, *names|
        watch(object, *names) do |_, original|
          input("stream", "a command")
          original.call
        end
      end
    end

    def watch_host
      watch(TCPSocket, :open) do |_, original|
        input("stream", "the network", indirect: true)
        original.call
      end
      [[Etc, :nprocessors], [Etc, :getlogin], [Socket, :gethostname]].each do |object, name|
        watch(object, name) do |_, original|
          input("host", "#{object}.#{name}")
          original.call
        end
      end
      watch(SecureRandom, :hex, :base64, :urlsafe_base64, :uuid, :alphanumeric) do |_, original|
        original.call.tap { |value| input("random", "SecureRandom", value) }
      end
      # A question gets the answer of the Enter key.
      [[Object, :gets], [STDIN, :gets, :readline, :noecho, :getpass]].each do |object, *names|
        watch(object, *names) do
          input("question", "gets")
          +"\n"
        end
      end
    end
  end
end
