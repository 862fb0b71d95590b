# This file: trial runs. To learn where a value ends up, devbox runs the Vagrantfile again with another in its place.
# A trial starts no program and writes no file, and is told what the real run was told.

module Recorder
  # All runs agree on the time, and on what `rand` gives.
  STARTED = Time.now
  SEED = Random.new_seed

  class << self
    # What devbox asks of this run.
    attr_accessor :plan

    def trial?
      plan["trial"]
    end

    # The block asks the computer for a text. A trial gets the next that its line got in the real run.
    def answer(kind, name)
      return yield.tap { |text| input(kind, name, text, status: $?&.exitstatus) } unless trial?
      line = JSON.parse(JSON.generate(place))
      earlier = plan["answers"].select { |one| one["kind"] == kind && one["at"] == line }
      plan["answers"].delete_if { |one| one.equal?(earlier[0]) } if earlier.size > 1
      end_as(earlier.dig(0, "status")) if kind == "command"
      +(earlier.dig(0, "value") || "")
    end

    # Ruby sets $? only when a process ends.
    def end_as(status)
      Process.wait(Process.fork { exit!(status || 0) })
    end

    # What passes through a pipe or a socket cannot be given again.
    def stream(name, indirect: false)
      raise IOError, "a trial cannot use #{name}" if trial?
      input("stream", name, indirect: indirect)
      yield
    end

    def repeat_chance
      srand(SEED)
      watch(Time, :now) { |_, original| library?(caller_locations.find { |frame| !own?(frame) }) ? original.call : STARTED }
    end

    # A path to a file that has no name, and so leaves nothing behind.
    def scratch_file(text)
      file = Tempfile.new.tap(&:unlink)
      file.write(text)
      file.flush
      (@scratch ||= []) << file
      "/proc/self/fd/#{file.fileno}"
    end

    def start_trial
      [$stdout, $stderr].each { |output| output.reopen(File::NULL, "w") }
      plan["env"].each { |name, value| ENV[name] = value }
      replace_code
      replace_files
      [Object, Kernel, Process].each { |object| watch(object, :spawn) { stream("a command") } }
      watch(IO, :write, :binwrite, :copy_stream) { 0 }
      watch(File, :delete, :unlink, :rename, :link, :symlink, :truncate, :mkfifo, :chmod, :lchmod, :chown, :lchown, :utime) { 0 }
      watch(Dir, :mkdir, :rmdir, :delete, :unlink) { 0 }
      watch(Process, :kill) { 0 }
    end

    def replace_files
      copies = plan["files"].transform_values { |text| scratch_file(text) }
      discard = scratch_file("")
      reader = proc do |args, original|
        copy = path?(args[0]) && copies[File.expand_path(args[0])]
        original.call(copy ? [copy, *args.drop(1)] : args)
      end
      opener = proc { |args, original| writing?(args) ? original.call([discard, "w+"]) : reader.call(args, original) }
      watch(IO, :read, :binread, :readlines, :foreach, &reader)
      watch(IO, :sysopen, &opener)
      watch(File, :open, :new, &opener)
      watch(Object, :open, &opener)
    end

    def replace_code
      return if plan["files"].empty?
      run_copy = lambda do |name, from, original|
        path = [name.to_s, "#{name}.rb"].map { |one| File.expand_path(one, from) }.find { |one| plan["files"].key?(one) }
        path ? RubyVM::InstructionSequence.compile(plan["files"][path], path, path).eval.then { true } : original.call
      end
      watch(Object, :load, :require) { |args, original| run_copy.call(args[0], Dir.pwd, original) }
      # The original would start from this file.
      watch(Object, :require_relative) do |args, _|
        from = File.dirname(File.expand_path(caller_locations.find { |frame| !own?(frame) }.path))
        run_copy.call(args[0], from, -> { require File.expand_path(args[0], from) })
      end
    end
  end
end
