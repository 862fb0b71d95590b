# This file: what a Vagrantfile takes from the computer that it runs on.

module Recorder
  @inputs = []

  class << self
    attr_reader :inputs
    # The machine whose block is running, if any.
    attr_accessor :machine

    # Unless `indirect`, only the user's own code counts, and not a library that works for it.
    def input(kind, name, value = nil, indirect: false, status: nil)
      frames = caller_locations.reject { |frame| own?(frame) }
      between = frames.take_while { |frame| library?(frame) }
      return if between.size == frames.size || between.any? { |frame| frame.path.include?("/rubygems") }
      return unless indirect || between.empty?
      @inputs << { kind: kind, name: text(name), value: value.nil? ? nil : text(value), status: status,
                   at: place(frames), machine: machine }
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
      command = command_line(words)
      (command =~ %r{\A\s*(sudo\s+)?(\S*/)?vagrant(\s|\z)}).tap { |found| input("skipped", command, indirect: true) if found }
    end

    def plugin_list
      IO.binread(VAGRANTFILE).scan(/vagrant-[\w-]+/).map { |name| "#{name} (1.0.0, global)\n" }.join
    end

    # What the vagrant-env plugin and the dotenv gem do. devbox has parsed the files, as its dotenv function will.
    def load_dotenv(*paths, overwrite: false)
      (paths.empty? ? [".env"] : paths).map { |path| File.expand_path(path) }.each do |path|
        input("dotenv", path)
        read(path)
        (plan["dotenvs"][path] || {}).each { |name, value| ENV[name] = value if overwrite || !ENV.assoc(name) }
      end
    end

    # Wraps methods of an object. The block gets the arguments, a proc that calls the original, and the caller's block.
    # That proc may be given other arguments, and another block.
    def watch(object, *names, &watcher)
      wrapper = Module.new
      names.each do |name|
        wrapper.send(:define_method, name) do |*args, &block|
          watcher.call(args, ->(given = args, &other) { super(*given, &(other || block)) }, block)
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
      reader = proc do |args, original|
        read(args[0]) unless writing?(args)
        original.call
      end
      watch(IO, :read, :binread, :readlines, :foreach, &reader)
      watch(File, :open, :new, &reader)
      watch(Object, :open, &reader)
    end

    # The arguments are those of File.open.
    def writing?(args)
      mode = args.last.is_a?(Hash) && args.last[:mode] || args[1]
      mode.is_a?(Integer) ? mode.anybits?(File::WRONLY | File::RDWR) : mode.is_a?(String) && mode.match?(/\A(w|a|r[bt]?\+)/)
    end

    def command_line(args)
      args.flatten.grep(String).join(" ")
    end

    def watch_commands
      [Object, Kernel].each do |object|
        watch(object, :`) do |args, original|
          vagrant?(args) ? plugin_list : answer("command", args[0], &original)
        rescue Errno::ENOENT
          input("missing", args[0])
          ""
        end
        watch(object, :system) do |args, original|
          vagrant?(args) || answer("command", command_line(args)) { original.call.then { "" } } && $?.success?
        end
        watch(object, :exec) { |args, _| input("skipped", command_line(args)) }
      end
      %i[capture2 capture2e capture3].each do |name|
        watch(Open3, name) do |args, original|
          result = nil
          output = answer("command", command_line(args)) { (result = original.call)[0].tap { end_as(result.last.exitstatus) } }
          result || [output, *("" if name == :capture3), $?]
        end
      end
      watch(IO, :popen) do |args, original, block|
        next stream("a command", &original) if writing?(args)
        output = StringIO.new(answer("command", command_line(args.first(1))) { original.call(&:read) })
        block ? block.call(output) : output
      end
      watch(Open3, :popen2, :popen2e, :popen3) { |_, original| stream("a command", &original) }
    end

    def watch_host
      watch(TCPSocket, :open, :new) { |_, original| stream("the network", indirect: true, &original) }
      [[Etc, :nprocessors], [Etc, :getlogin], [Socket, :gethostname]].each do |object, name|
        watch(object, name) do |_, original|
          input("host", "#{object}.#{name}")
          original.call
        end
      end
      watch(SecureRandom, :hex, :base64, :urlsafe_base64, :uuid, :alphanumeric) do |_, original|
        answer("random", "SecureRandom", &original)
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
