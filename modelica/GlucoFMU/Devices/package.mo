within GlucoFMU;
package Devices "A sensor, a pump, a controller and a meal source, each to be built as an FMU"
  annotation (Documentation(info="<html>
<p>Their ports have the standard names of their roles, so a study takes them with no port map.</p>
</html>"));
end Devices;
